# The id is <name>.
terraform import haproxy_userlist.staff staff
