apiVersion: v2
name: varve
description: Change data capture that keeps every version of every row
type: application
version: 0.1.0
