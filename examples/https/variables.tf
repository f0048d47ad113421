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

variable "servers" {
  description = "The site's servers, by name."
  type        = map(object({ address = string, port = number }))
  default = {
    web1 = { address = "127.0.0.1", port = 9001 }
  }
}

variable "drain_timeout" {
  description = "How long a server that is removed may take to finish its work."
  type        = string
  default     = "30s"
}
