data "haproxy_fcgi_app" "php" {
  name = "php"
}

output "docroot" {
  value = data.haproxy_fcgi_app.php.docroot
}
