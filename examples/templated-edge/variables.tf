variable "address" {
  description = "The address that the edge listens on."
  type        = string
  default     = "127.0.0.1"
}

variable "port" {
  description = "The port that the edge listens on."
  type        = number
  default     = 8080
}

variable "requests_per_minute" {
  description = "How many requests one client address may send in a minute."
  type        = number
  default     = 600
}

variable "staff_password" {
  description = "The password of the user staff, for /admin."
  type        = string
  sensitive   = true
}

variable "shop_port" {
  description = "The port of the shop's machine."
  type        = number
  default     = 8081
}

variable "blog_port" {
  description = "The port of the blog's machine."
  type        = number
  default     = 8082
}

variable "drain_timeout" {
  description = "How long a removed server may take to finish its requests."
  type        = string
  default     = "30s"
}
