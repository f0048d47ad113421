# The id is <name>.
terraform import haproxy_fcgi_app.php php
