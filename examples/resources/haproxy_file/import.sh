# The id is <name>, or sensitive/<name> to read it into sensitive_content.
terraform import haproxy_file.blocked blocked.txt
