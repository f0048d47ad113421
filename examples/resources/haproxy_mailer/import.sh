# The id is mailers/<parent_name>/<name>.
terraform import haproxy_mailer.smtp1 mailers/alerts/smtp1
