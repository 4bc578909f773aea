# Tells KWOK to keep the Nodes Ready. The simulator ends the pods itself, in virtual time.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: heartbeat}
spec:
  resourceRef: {apiGroup: v1, kind: Node}
  selector:
    matchExpressions: [{key: .metadata.deletionTimestamp, operator: DoesNotExist}]
  delay: {durationMilliseconds: 2000, jitterDurationMilliseconds: 20000}
  next:
    statusTemplate: |
      conditions:
      - {type: Ready, status: "True", reason: KWOK, lastHeartbeatTime: {{ Now | Quote }} }
---
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: running}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions: [{key: .status.phase, operator: In, values: [Pending]}]
  next:
    statusTemplate: "phase: Running"
