# The id is userlist/<userlist>/<name>.
terraform import haproxy_group.admins userlist/staff/admins
