variable "address" {
  description = "The address that HAProxy listens on."
  type        = string
  default     = "127.0.0.1"
}

variable "port" {
  description = "The port that HAProxy listens on."
  type        = number
  default     = 6379
}

variable "servers" {
  description = "The Redis primary and its replicas, by name."
  type        = map(object({ address = string, port = number }))
  default = {
    redis1 = { address = "127.0.0.1", port = 6380 }
    redis2 = { address = "127.0.0.1", port = 6381 }
  }
}

variable "check_interval" {
  description = "The time between two checks of a server."
  type        = string
  default     = "1s"
}

variable "drain_timeout" {
  description = "How long a server that is removed may take to finish its work."
  type        = string
  default     = "30s"
}
