terraform {
  required_providers {
    haproxy = {
      source = "terraform.local/local/haproxy"
    }
  }
}

provider "haproxy" {
  url      = "https://lb1.example.com:5555"
  username = "terraform"
  password = var.haproxy_password
}
