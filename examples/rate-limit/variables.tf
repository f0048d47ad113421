variable "address" {
  description = "The address that HAProxy listens on."
  type        = string
  default     = "127.0.0.1"
}

variable "port" {
  description = "The port that HAProxy listens on."
  type        = number
  default     = 8080
}

variable "requests_per_minute" {
  description = "How many requests one client address may make in a minute."
  type        = number
  default     = 60
}

variable "servers" {
  description = "The API's servers, by name."
  type        = map(object({ address = string, port = number }))
  default = {
    api1 = { address = "127.0.0.1", port = 9001 }
  }
}

variable "drain_timeout" {
  description = "How long a server that is removed may take to finish its work."
  type        = string
  default     = "30s"
}
