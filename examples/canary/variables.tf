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

variable "canary_percent" {
  description = "The share of requests that the canary gets."
  type        = number
  default     = 10

  validation {
    condition     = contains(range(101), var.canary_percent)
    error_message = "Give a whole number from 0 to 100."
  }
}

variable "stable" {
  description = "The server with the current release."
  type        = object({ address = string, port = number })
  default     = { address = "127.0.0.1", port = 9001 }
}

variable "canary" {
  description = "The server with the new release."
  type        = object({ address = string, port = number })
  default     = { address = "127.0.0.1", port = 9002 }
}

variable "drain_timeout" {
  description = "How long a server that is removed may take to finish its work."
  type        = string
  default     = "30s"
}
