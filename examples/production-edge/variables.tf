variable "address" {
  description = "The address that HAProxy listens on."
  type        = string
  default     = "127.0.0.1"
}

variable "port" {
  description = "The port that HAProxy listens on for HTTP."
  type        = number
  default     = 8080
}

variable "https_port" {
  description = "The port that HAProxy listens on for HTTPS."
  type        = number
  default     = 8443
}

variable "certificate_file" {
  description = "A PEM file with the certificate and its chain."
  type        = string
  default     = "chain.pem"
}

variable "private_key_file" {
  description = "A PEM file with the certificate's key."
  type        = string
  default     = "key.pem"
}

variable "metrics_port" {
  description = "The port of the statistics page, on the loopback address."
  type        = number
  default     = 8404
}

variable "services" {
  description = "The services, each with its host names and its servers."
  type = map(object({
    hosts   = list(string)
    servers = map(object({ address = string, port = number }))
  }))
  default = {
    shop = { hosts = ["shop.example.com"], servers = { web1 = { address = "127.0.0.1", port = 9001 } } }
    api  = { hosts = ["api.example.com"], servers = { api1 = { address = "127.0.0.1", port = 9002 } } }
  }
}

variable "blocked_networks" {
  description = "The clients that are turned away."
  type        = list(string)
  default     = ["192.0.2.0/24"]
}

variable "logins_per_minute" {
  description = "How often one client address may ask for /login."
  type        = number
  default     = 20
}

variable "staff_password" {
  description = "The password of the user `ops`, for /admin and the statistics."
  type        = string
  sensitive   = true
}

variable "drain_timeout" {
  description = "How long a server that is removed may take to finish its work."
  type        = string
  default     = "30s"
}
