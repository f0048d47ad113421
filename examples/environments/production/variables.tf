variable "machine_port" {
  description = "The port that every machine serves on."
  type        = number
  default     = 9003
}
