apiVersion: v2
name: opforge
description: Ray clusters on KubeRay, MLflow and storage for training and serving neural operators
version: 0.1.0
appVersion: 0.1.0
