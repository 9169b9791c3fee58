apiVersion: v2
name: shop
description: An ordinary application, for the Helm test
version: 1.0.0
