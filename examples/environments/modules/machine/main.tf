# Stands for a virtual machine. Like a real one, its address is known only once it exists.
resource "terraform_data" "machine" {
  input = var.address
}

# Another tool owns the backend, so it is only looked up.
data "haproxy_backend" "this" {
  name = var.backend
}

resource "haproxy_server" "this" {
  name        = var.name
  address     = terraform_data.machine.output
  port        = var.port
  parent_name = data.haproxy_backend.this.id
  parent_type = "backend"
  check       = true
  inter       = "2s"
  rise        = 2
  fall        = 3
}
