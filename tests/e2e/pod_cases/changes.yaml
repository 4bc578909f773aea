# What changes while a pod runs: its volumes' sources, its own fields, and its deletion.

- name: volumes-follow-their-sources
  nudge: true
  objects:
  - &map {apiVersion: v1, kind: ConfigMap, metadata: {name: follow-kept}, data: {kept: old}}
  - {<<: *map, metadata: {name: follow-keys}, data: {first: old}}
  - {<<: *map, metadata: {name: follow-gone}, data: {gone: old}}
  - &secret {apiVersion: v1, kind: Secret, metadata: {name: follow-keys}, stringData: {first: old}}
  - {<<: *secret, metadata: {name: follow-gone}, stringData: {gone: old}}
  spec:
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        cd /v
        echo `grep . */*`
        until ! grep -qs old */* && [ `ls */late | wc -l` = 4 ]; do sleep 0.3; done 2>/dev/null
        echo `grep . */*`
      volumeMounts:
      - {name: a, mountPath: /v/map-kept}
      - {name: b, mountPath: /v/map-keys}
      - {name: c, mountPath: /v/map-gone}
      - {name: d, mountPath: /v/map-late}
      - {name: e, mountPath: /v/secret-keys}
      - {name: f, mountPath: /v/secret-gone}
      - {name: g, mountPath: /v/secret-late}
      - {name: h, mountPath: /v/maps}
      - {name: i, mountPath: /v/secrets}
    volumes:
    - {name: a, configMap: &kept {name: follow-kept}}
    - {name: b, configMap: &keys {name: follow-keys, optional: true}}
    - {name: c, configMap: &gone {name: follow-gone, optional: true}}
    - {name: d, configMap: &late {name: follow-late, optional: true}}
    - {name: e, secret: {secretName: follow-keys, optional: true}}
    - {name: f, secret: {secretName: follow-gone, optional: true}}
    - {name: g, secret: {secretName: follow-late, optional: true}}
    - name: h
      projected:
        sources: [{configMap: *kept}, {configMap: *keys}, {configMap: *gone}, {configMap: *late}]
    - {name: i, projected: {sources: [{secret: *keys}, {secret: *gone}, {secret: *late}]}}
  then:
  - when:
      phase: Running
      containers:
        main:
          log: "map-gone/gone:old map-kept/kept:old map-keys/first:old \
            maps/first:old maps/gone:old maps/kept:old secret-gone/gone:old secret-keys/first:old \
            secrets/first:old secrets/gone:old\n"
    create:
    - {<<: *map, metadata: {name: follow-late}, data: {late: new}}
    - {<<: *secret, metadata: {name: follow-late}, stringData: {late: new}}
    patch:
      configmaps/follow-kept: {data: {kept: new}}
      configmaps/follow-keys: {data: {first: null, second: new}}
      secrets/follow-keys: {data: {first: null}, stringData: {second: new}}
    delete: [configmaps/follow-gone, secrets/follow-gone]
  expect:
    phase: Succeeded
    containers:
      main:
        log: "map-gone/gone:old map-kept/kept:old map-keys/first:old \
          maps/first:old maps/gone:old maps/kept:old secret-gone/gone:old secret-keys/first:old \
          secrets/first:old secrets/gone:old\n\
          map-kept/kept:new map-keys/second:new map-late/late:new \
          maps/kept:new maps/late:new maps/second:new secret-keys/second:new secret-late/late:new \
          secrets/late:new secrets/second:new\n"

- name: volumes-follow-labels-and-annotations
  nudge: true
  metadata: {labels: {case: old}, annotations: {case: old}}
  spec:
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        echo `grep -h ^case /v/*/*`
        until [ `grep '^case="new' /v/*/* | wc -l` = 4 ]; do sleep 0.3; done
        echo `grep -h ^case /v/*/*`
      volumeMounts: [{name: a, mountPath: /v/plain}, {name: b, mountPath: /v/projected}]
    volumes:
    - name: a
      downwardAPI: &metadata
        items:
        - {path: labels, fieldRef: {fieldPath: metadata.labels}}
        - {path: annotations, fieldRef: {fieldPath: metadata.annotations}}
    - {name: b, projected: {sources: [{downwardAPI: *metadata}]}}
  then:
  - when:
      phase: Running
      containers: {main: {log: "case=\"old\" case=\"old\" case=\"old\" case=\"old\"\n"}}
    patch:
      pods/volumes-follow-labels-and-annotations:
        metadata: {labels: {case: new-label}, annotations: {case: new-note}}
  expect:
    phase: Succeeded
    containers:
      main:
        log: |
          case="old" case="old" case="old" case="old"
          case="new-note" case="new-label" case="new-note" case="new-label"

# The second change must neither move the mount nor hold up the pod's deletion.
- name: sub-path-is-mended-by-an-annotation-then-deleted
  spec:
    terminationGracePeriodSeconds: 1
    containers:
    - name: main
      command: [sh, -c, 'touch /part/f; find /w -type f; exec sleep 3600']
      env:
      - {name: PART, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['part']"}}}
      volumeMounts:
      - {name: w, mountPath: /w}
      - {name: w, mountPath: /part, subPathExpr: $(PART)/own}
    volumes: [{name: w, emptyDir: {}}]
  then:
  - when: {phase: Pending, containers: {main: {reason: CreateContainerConfigError}}}
    patch:
      pods/sub-path-is-mended-by-an-annotation-then-deleted: {metadata: {annotations: {part: one}}}
  - when: &mended {phase: Running, containers: {main: {restarts: 0, log: "/w/one/own/f\n"}}}
    patch:
      pods/sub-path-is-mended-by-an-annotation-then-deleted: {metadata: {annotations: {part: two}}}
  - when: *mended
    exec: [--, sh, -c, 'touch /w/one/own/g && test -f /part/g']
    delete: [pods/sub-path-is-mended-by-an-annotation-then-deleted]
  expect: {phase: Failed, gone: true, containers: {main: {exitCode: 137}}}

- name: deadline-set-on-a-running-pod
  spec:
    containers:
    - name: main
      command: &until-stopped [sh, -c, 'trap "exit 0" TERM; echo up; sleep 3600 & wait']
  then:
  - when: &up {phase: Running, hostIP: v4, containers: {main: {ready: true, log: "up\n"}}}
    patch: {pods/deadline-set-on-a-running-pod: {spec: {activeDeadlineSeconds: 1}}}
  expect: {phase: Failed, reason: DeadlineExceeded, containers: {main: {exitCode: 0}}}

- name: pod-is-patched-then-deleted-by-its-label
  spec:
    containers: [{name: main, command: *until-stopped}]
  then:
  - when: *up
    patch:
      pods/pod-is-patched-then-deleted-by-its-label: {metadata: {labels: {doomed: "yes"}}}
      pods/pod-is-patched-then-deleted-by-its-label/status: {status: {message: From outside}}
  - {when: *up, delete: ["pods?labelSelector=doomed=yes"]}
  expect: {phase: Succeeded, gone: true, containers: {main: {exitCode: 0, restarts: 0}}}

- name: image-changes-on-a-running-pod
  spec:
    restartPolicy: Always
    containers:
    - name: main
      command: [sh, -c, 'trap "exit 0" TERM; echo ${FROM_IMAGE-up}; sleep 3600 & wait']
  then:
  - when: *up
    patch:
      pods/image-changes-on-a-running-pod:
        spec: {containers: [{name: main, image: "lab.test/entrypoint:1"}]}
  expect: {phase: Running, containers: {main: {ready: true, restarts: 1, log: "image\n"}}}

- name: failed-pod-is-deleted
  spec:
    containers: [{name: main, command: ["false"]}]
  then:
  - when: {phase: Failed, containers: {main: {reason: Error, exitCode: 1}}}
    delete: [pods/failed-pod-is-deleted]
  expect: {phase: Failed, gone: true}
