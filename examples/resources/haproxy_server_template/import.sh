# The id is backend/<backend>/<prefix>.
terraform import haproxy_server_template.web backend/shop/web
