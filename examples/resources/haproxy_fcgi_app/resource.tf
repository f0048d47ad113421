resource "haproxy_fcgi_app" "php" {
  name    = "php"
  docroot = "/srv/www"
  index   = "index.php"
}
