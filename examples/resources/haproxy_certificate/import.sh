# The id is <name>.
terraform import haproxy_certificate.shop shop.example.com.pem
