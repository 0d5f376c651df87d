resource "aws_vpc" "unserved" {
  cidr_block = "10.0.0.0/16"
}
