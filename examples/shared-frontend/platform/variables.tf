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
