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

variable "live" {
  description = "The colour that gets the traffic."
  type        = string
  default     = "blue"

  validation {
    condition     = contains(["blue", "green"], var.live)
    error_message = "Give blue or green."
  }
}

variable "blue" {
  description = "The blue servers, by name."
  type        = map(object({ address = string, port = number }))
  default = {
    blue1 = { address = "127.0.0.1", port = 9001 }
  }
}

variable "green" {
  description = "The green servers, by name."
  type        = map(object({ address = string, port = number }))
  default = {
    green1 = { address = "127.0.0.1", port = 9002 }
  }
}

variable "drain_timeout" {
  description = "How long a server that is removed may take to finish its work."
  type        = string
  default     = "30s"
}
