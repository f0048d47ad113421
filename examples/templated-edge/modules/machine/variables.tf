variable "name" {
  description = "The server's name in HAProxy."
  type        = string
}

variable "backend" {
  description = "The backend of the template that the machine joins."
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

variable "drain_timeout" {
  description = "How long the server may take to finish its requests when it is removed."
  type        = string
}
