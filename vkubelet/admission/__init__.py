"""Lets a pod name its account, for those who may.

policies.yaml checks who has asked, as the pod is made. `people` checks what the admin offers.
"""
