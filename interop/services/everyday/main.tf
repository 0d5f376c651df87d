# Service arguments that are common in real configurations. The provider block is ../terraform's.

variable "release" { default = "1" }

locals {
  first = var.release == "1"
}

resource "aws_ecs_cluster" "this" {
  name = "everyday"
  configuration {
    execute_command_configuration { logging = "DEFAULT" }
  }
}

resource "aws_ecs_task_definition" "bridge" {
  family = "bridge"
  container_definitions = jsonencode([{
    name         = "app", image = "example/app:${var.release}", memory = 64
    portMappings = [{ containerPort = 80 }]
    healthCheck  = { command = ["CMD", "true"] }
    dockerLabels = { "prometheus.io/port" = "80" }
  }])
}

resource "aws_ecs_task_definition" "awsvpc" {
  family                   = "awsvpc"
  network_mode             = "awsvpc"
  requires_compatibilities = ["FARGATE"]
  cpu                      = 256
  memory                   = 512
  container_definitions    = jsonencode([{ name = "app", image = "example/app", portMappings = [{ containerPort = 9300 }] }])
}

resource "aws_ecs_service" "daemon" {
  name                = "daemon"
  cluster             = aws_ecs_cluster.this.name
  task_definition     = aws_ecs_task_definition.bridge.arn
  scheduling_strategy = "DAEMON"
  launch_type         = "EC2"
}

resource "aws_ecs_service" "fargate" {
  name                               = "fargate"
  cluster                            = aws_ecs_cluster.this.arn
  task_definition                    = "${aws_ecs_task_definition.awsvpc.family}:${aws_ecs_task_definition.awsvpc.revision}"
  desired_count                      = 2
  launch_type                        = "FARGATE"
  platform_version                   = "LATEST"
  deployment_minimum_healthy_percent = local.first ? 50 : 0
  deployment_maximum_percent         = 150
  health_check_grace_period_seconds  = local.first ? 30 : 60
  enable_ecs_managed_tags            = true
  enable_execute_command             = local.first
  propagate_tags                     = "SERVICE"
  force_new_deployment               = true
  tags                               = local.first ? { team = "shop", trial = "yes" } : { team = "checkout" }
  deployment_controller { type = "ECS" }
  network_configuration {
    subnets          = ["subnet-0a", "subnet-0b"]
    security_groups  = ["sg-0a"]
    assign_public_ip = local.first
  }
  load_balancer {
    target_group_arn = "arn:aws:elasticloadbalancing:us-east-1:000000000000:targetgroup/app/0123456789abcdef"
    container_name   = "app"
    container_port   = 9300
  }
  service_registries {
    registry_arn = "arn:aws:servicediscovery:us-east-1:000000000000:service/srv-0a"
  }
}

resource "aws_ecs_service" "spot" {
  name                 = "spot"
  cluster              = aws_ecs_cluster.this.id
  task_definition      = aws_ecs_task_definition.awsvpc.arn
  desired_count        = 1
  force_new_deployment = true
  network_configuration { subnets = ["subnet-0a"] }
  capacity_provider_strategy {
    capacity_provider = "FARGATE"
    base              = 1
    weight            = 1
  }
  capacity_provider_strategy {
    capacity_provider = "FARGATE_SPOT"
    weight            = local.first ? 3 : 4
  }
  service_connect_configuration { enabled = false }
}

resource "aws_ecs_service" "spread" {
  name            = "spread"
  cluster         = aws_ecs_cluster.this.id
  task_definition = aws_ecs_task_definition.bridge.arn
  desired_count   = 1
  ordered_placement_strategy {
    type  = "spread"
    field = "host"
  }
  dynamic "placement_constraints" {
    for_each = local.first ? [1] : []
    content { type = "distinctInstance" }
  }
  dynamic "deployment_circuit_breaker" {
    for_each = local.first ? [1] : []
    content {
      enable   = true
      rollback = false
    }
  }
}
