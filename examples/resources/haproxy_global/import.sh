terraform import haproxy_global.this global
