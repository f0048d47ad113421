# The id is <name>.
terraform import haproxy_crt_store.sites sites
