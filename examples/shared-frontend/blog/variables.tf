variable "host" {
  description = "The host name that this team serves."
  type        = string
  default     = "blog.example.com"
}

variable "servers" {
  description = "This team's servers, by name."
  type        = map(object({ address = string, port = number }))
  default = {
    blog1 = { address = "127.0.0.1", port = 9002 }
  }
}

variable "drain_timeout" {
  description = "How long a server that is removed may take to finish its work."
  type        = string
  default     = "30s"
}
