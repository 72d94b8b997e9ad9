apiVersion: v2
name: esnfed
description: A hub or a site of esnfed-flower
version: 0.2.0
kubeVersion: ">=1.26.0-0" # for a Job's podFailurePolicy
