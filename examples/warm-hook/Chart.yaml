apiVersion: v2
name: warm-hook
description: A model whose every install and upgrade is compiled first, by a Helm or Argo CD hook
version: 0.1.0
