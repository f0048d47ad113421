terraform {
  required_providers {
    haproxy = {
      source = "terraform.local/local/haproxy"
    }
  }
}
