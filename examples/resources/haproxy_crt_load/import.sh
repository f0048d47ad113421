# The id is crt_store/<parent_name>/<certificate>.
terraform import haproxy_crt_load.shop crt_store/sites/shop.pem
