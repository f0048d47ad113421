# The id is userlist/<userlist>/<username>.
terraform import haproxy_user.deploy userlist/staff/deploy
