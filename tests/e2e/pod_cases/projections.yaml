# The same demands on each kind of volume that is filled from the API.

- name: config-map-volumes
  objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: each-a}, data: &data {a: A, b: B}}]
  spec:
    containers: &readers
    - name: root
      command: &list
      - sh
      - -c
      - |
        cd /v
        for f in `find -L * -type f ! -path '*/..*' | sort`; do
          echo $f `stat -Lc %a $f; cat $f`
        done
      volumeMounts:
      - &whole {name: whole, mountPath: /v/whole}
      - &mapped {name: mapped, mountPath: /v/mapped}
      - {name: again, mountPath: /v/again}
      - {name: default-mode, mountPath: /v/default-mode}
      - {name: item-mode, mountPath: /v/item-mode}
    - name: user
      command: *list
      securityContext: {runAsUser: 1000}
      volumeMounts: [*whole, *mapped]
    volumes:
    - {name: whole, configMap: {name: each-a}}
    - {name: again, configMap: {name: each-a}}
    - {name: default-mode, configMap: {name: each-a, defaultMode: 0400}}
    - {name: mapped, configMap: {name: each-a, items: &items [{key: b, path: x/y}]}}
    - {name: item-mode, configMap: {name: each-a, items: &mode [{key: b, path: x/y, mode: 0400}]}}
  expect: &listed
    phase: Succeeded
    containers:
      root:
        log: |
          again/a 644 A
          again/b 644 B
          default-mode/a 400 A
          default-mode/b 400 B
          item-mode/x/y 400 B
          mapped/x/y 644 B
          whole/a 644 A
          whole/b 644 B
      user: {log: "mapped/x/y 644 B\nwhole/a 644 A\nwhole/b 644 B\n"}

- name: secret-volumes
  objects: [{apiVersion: v1, kind: Secret, metadata: {name: each-b}, stringData: *data}]
  spec:
    containers: *readers
    volumes:
    - {name: whole, secret: {secretName: each-b}}
    - {name: again, secret: {secretName: each-b}}
    - {name: default-mode, secret: {secretName: each-b, defaultMode: 0400}}
    - {name: mapped, secret: {secretName: each-b, items: *items}}
    - {name: item-mode, secret: {secretName: each-b, items: *mode}}
  expect: *listed

- name: projected-config-map-volumes
  objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: each-c}, data: *data}]
  spec:
    containers: *readers
    volumes:
    - {name: whole, projected: {sources: &map [{configMap: {name: each-c}}]}}
    - {name: again, projected: {sources: *map}}
    - {name: default-mode, projected: {sources: *map, defaultMode: 0400}}
    - {name: mapped, projected: {sources: [{configMap: {name: each-c, items: *items}}]}}
    - {name: item-mode, projected: {sources: [{configMap: {name: each-c, items: *mode}}]}}
  expect: *listed

- name: projected-secret-volumes
  objects: [{apiVersion: v1, kind: Secret, metadata: {name: each-d}, stringData: *data}]
  spec:
    containers: *readers
    volumes:
    - {name: whole, projected: {sources: &secret [{secret: {name: each-d}}]}}
    - {name: again, projected: {sources: *secret}}
    - {name: default-mode, projected: {sources: *secret, defaultMode: 0400}}
    - {name: mapped, projected: {sources: [{secret: {name: each-d, items: *items}}]}}
    - {name: item-mode, projected: {sources: [{secret: {name: each-d, items: *mode}}]}}
  expect: *listed

- name: downward-volumes
  spec:
    containers:
    - name: main
      command: *list
      resources: {requests: {cpu: 20m, memory: 32Mi}, limits: {cpu: 750m, memory: 128Mi}}
      volumeMounts: [{name: a, mountPath: /v/plain}, {name: b, mountPath: /v/projected}]
    volumes:
    - name: a
      downwardAPI:
        defaultMode: 0400
        items: &fields
        - {path: name, mode: 0440, fieldRef: &name {fieldPath: metadata.name}}
        - {path: cpu-limit, resourceFieldRef: {containerName: main, resource: limits.cpu}}
        - path: cpu-request
          resourceFieldRef: {containerName: main, resource: requests.cpu, divisor: 1m}
        - {path: memory-limit, resourceFieldRef: {containerName: main, resource: limits.memory}}
        - {path: memory-request, resourceFieldRef: {containerName: main, resource: requests.memory}}
    - {name: b, projected: {defaultMode: 0400, sources: [{downwardAPI: {items: *fields}}]}}
  expect:
    phase: Succeeded
    containers:
      main:
        log: |
          plain/cpu-limit 400 1
          plain/cpu-request 400 20
          plain/memory-limit 400 134217728
          plain/memory-request 400 33554432
          plain/name 440 downward-volumes
          projected/cpu-limit 400 1
          projected/cpu-request 400 20
          projected/memory-limit 400 134217728
          projected/memory-request 400 33554432
          projected/name 440 downward-volumes

# A kubelet gives its node's size, and Slurm the job's.
- name: limits-that-are-not-set-are-positive
  spec:
    containers:
    - name: main
      command: [sh, -c, 'echo $CPU $MEMORY `grep -h . /v/*/*` | sed "s/[1-9][0-9]*/N/g"']
      env:
      - {name: CPU, valueFrom: {resourceFieldRef: &cpu {containerName: main, resource: limits.cpu}}}
      - name: MEMORY
        valueFrom: {resourceFieldRef: &memory {containerName: main, resource: limits.memory}}
      volumeMounts: [{name: a, mountPath: /v/plain}, {name: b, mountPath: /v/projected}]
    volumes:
    - name: a
      downwardAPI: &unset
        items: [{path: cpu, resourceFieldRef: *cpu}, {path: memory, resourceFieldRef: *memory}]
    - {name: b, projected: {sources: [{downwardAPI: *unset}]}}
  expect: {phase: Succeeded, containers: {main: {log: "N N N N N N\n"}}}

# The other side's namespace has a Secret of the same name.
- name: secret-is-the-own-namespaces
  objects: [{apiVersion: v1, kind: Secret, metadata: {name: twin}, stringData: {home: <namespace>}}]
  spec:
    containers:
    - name: main
      command: [grep, -cx, <namespace>, /s/home]
      volumeMounts: [{name: s, mountPath: /s}]
    volumes: [{name: s, secret: {secretName: twin}}]
  expect: {phase: Succeeded, containers: {main: {log: "1\n"}}}

- name: sub-paths-of-each-kind
  objects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: each-part}, data: {key: map}}
  - {apiVersion: v1, kind: Secret, metadata: {name: each-part}, stringData: {key: secret}}
  spec:
    securityContext: {seLinuxOptions: {level: "s0:c0,c1"}}
    containers:
    - name: main
      command: [sh, -c, 'echo `grep -h . /v/* /etc/resolv.conf`']
      volumeMounts:
      - {name: map, mountPath: /v/a, subPath: key}
      - {name: secret, mountPath: /v/b, subPath: key}
      - {name: downward, mountPath: /v/c, subPath: deep/name}
      - {name: projected, mountPath: /v/d, subPath: x/y}
      - {name: map, mountPath: /etc/resolv.conf, subPath: key}
    volumes:
    - {name: map, configMap: {name: each-part}}
    - {name: secret, secret: {secretName: each-part}}
    - {name: downward, downwardAPI: {items: [{path: deep/name, fieldRef: *name}]}}
    - name: projected
      projected: {sources: [{configMap: {name: each-part, items: [{key: key, path: x/y}]}}]}
  expect:
    phase: Succeeded
    containers: {main: {log: "map secret sub-paths-of-each-kind map map\n"}}

- name: fifty-volumes
  objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: fifty}, data: {f: "here\n"}}]
  spec:
    containers:
    - name: main
      command: [sh, -c, 'cat /v*/f | grep -c here']
      volumeMounts: [
        {name: v10, mountPath: /v10}, {name: v11, mountPath: /v11}, {name: v12, mountPath: /v12},
        {name: v13, mountPath: /v13}, {name: v14, mountPath: /v14}, {name: v15, mountPath: /v15},
        {name: v16, mountPath: /v16}, {name: v17, mountPath: /v17}, {name: v18, mountPath: /v18},
        {name: v19, mountPath: /v19}, {name: v20, mountPath: /v20}, {name: v21, mountPath: /v21},
        {name: v22, mountPath: /v22}, {name: v23, mountPath: /v23}, {name: v24, mountPath: /v24},
        {name: v25, mountPath: /v25}, {name: v26, mountPath: /v26}, {name: v27, mountPath: /v27},
        {name: v28, mountPath: /v28}, {name: v29, mountPath: /v29}, {name: v30, mountPath: /v30},
        {name: v31, mountPath: /v31}, {name: v32, mountPath: /v32}, {name: v33, mountPath: /v33},
        {name: v34, mountPath: /v34}, {name: v35, mountPath: /v35}, {name: v36, mountPath: /v36},
        {name: v37, mountPath: /v37}, {name: v38, mountPath: /v38}, {name: v39, mountPath: /v39},
        {name: v40, mountPath: /v40}, {name: v41, mountPath: /v41}, {name: v42, mountPath: /v42},
        {name: v43, mountPath: /v43}, {name: v44, mountPath: /v44}, {name: v45, mountPath: /v45},
        {name: v46, mountPath: /v46}, {name: v47, mountPath: /v47}, {name: v48, mountPath: /v48},
        {name: v49, mountPath: /v49}, {name: v50, mountPath: /v50}, {name: v51, mountPath: /v51},
        {name: v52, mountPath: /v52}, {name: v53, mountPath: /v53}, {name: v54, mountPath: /v54},
        {name: v55, mountPath: /v55}, {name: v56, mountPath: /v56}, {name: v57, mountPath: /v57},
        {name: v58, mountPath: /v58}, {name: v59, mountPath: /v59}]
    volumes: [
      {name: v10, configMap: &f {name: fifty}},
      {name: v11, configMap: *f}, {name: v12, configMap: *f},
      {name: v13, configMap: *f}, {name: v14, configMap: *f}, {name: v15, configMap: *f},
      {name: v16, configMap: *f}, {name: v17, configMap: *f}, {name: v18, configMap: *f},
      {name: v19, configMap: *f}, {name: v20, configMap: *f}, {name: v21, configMap: *f},
      {name: v22, configMap: *f}, {name: v23, configMap: *f}, {name: v24, configMap: *f},
      {name: v25, configMap: *f}, {name: v26, configMap: *f}, {name: v27, configMap: *f},
      {name: v28, configMap: *f}, {name: v29, configMap: *f}, {name: v30, configMap: *f},
      {name: v31, configMap: *f}, {name: v32, configMap: *f}, {name: v33, configMap: *f},
      {name: v34, configMap: *f}, {name: v35, configMap: *f}, {name: v36, configMap: *f},
      {name: v37, configMap: *f}, {name: v38, configMap: *f}, {name: v39, configMap: *f},
      {name: v40, configMap: *f}, {name: v41, configMap: *f}, {name: v42, configMap: *f},
      {name: v43, configMap: *f}, {name: v44, configMap: *f}, {name: v45, configMap: *f},
      {name: v46, configMap: *f}, {name: v47, configMap: *f}, {name: v48, configMap: *f},
      {name: v49, configMap: *f}, {name: v50, configMap: *f}, {name: v51, configMap: *f},
      {name: v52, configMap: *f}, {name: v53, configMap: *f}, {name: v54, configMap: *f},
      {name: v55, configMap: *f}, {name: v56, configMap: *f}, {name: v57, configMap: *f},
      {name: v58, configMap: *f}, {name: v59, configMap: *f}]
  expect: {phase: Succeeded, containers: {main: {log: "50\n"}}}
