resource "haproxy_configuration" "as_text" {
  name = "as_text"
  text = "backend written\n  stats scope .\n  server one 127.0.0.1:9\n"
}
resource "haproxy_configuration" "as_map" {
  name     = "as_map"
  sections = { "listen mapped" = ".if 1\nserver two 127.0.0.1:9\n.endif" }
}
