resource "haproxy_certificate" "shop" {
  name        = "shop.example.com.pem"
  certificate = file(var.certificate_file)
  private_key = file(var.private_key_file)
}
