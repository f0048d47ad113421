variable "name" {
  description = "The machine's name, and its server's name in HAProxy."
  type        = string
}

variable "address" {
  description = "The machine's IP address."
  type        = string
}

variable "port" {
  description = "The port that the machine serves on."
  type        = number
}

variable "backend" {
  description = "The existing backend that the machine joins."
  type        = string
}
