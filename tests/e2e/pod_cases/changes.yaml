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

- name: ephemeral-containers-join-one-by-one
  spec:
    containers: [{name: main, command: *until-stopped}]
  then:
  - when: *up
    patch:
      pods/ephemeral-containers-join-one-by-one/ephemeralcontainers:
        spec:
          ephemeralContainers:
          - name: first
            image: lab.test/busybox:1
            command: [sh, -c, echo joined; exec sleep 3600]
            stdin: true
            tty: true
  - when: {phase: Running, containers: {first: {state: running, log: "joined\n"}}}
    exec: [--container=first, --, sh, -c, echo by exec > /proc/1/fd/1]
    patch:
      pods/ephemeral-containers-join-one-by-one/ephemeralcontainers:
        spec:
          ephemeralContainers: [{name: second, image: "lab.test/busybox:1", command: [hostname]}]
  expect:
    phase: Running
    containers:
      main: {ready: true, restarts: 0}
      first: {state: running, log: "joined\nby exec\n"}
      second: {exitCode: 0, log: "ephemeral-containers-join-one-by-one\n"}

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

# The preStop hooks run at the same time, so the peer sorts what it has heard.
- name: hooks-call-a-peer-at-start-and-on-deletion
  peer:
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        mkdir -p /www/cgi-bin /heard
        printf '#!/bin/sh\ntouch /heard/$QUERY_STRING\necho\n' > /www/cgi-bin/note
        chmod +x /www/cgi-bin/note
        httpd -p 18540 -h /www
        for count in 2 4; do
          until [ `ls /heard | wc -l` -ge $count ]; do sleep 0.3; done
          echo `ls /heard`
        done
        exec sleep 3600
      readinessProbe: {tcpSocket: {port: 18540}, periodSeconds: 1, timeoutSeconds: 20}
  spec:
    containers:
    - name: exec
      command: *until-stopped
      lifecycle:
        postStart: {exec: {command: [wget, -qO-, "http://<peer>:18540/cgi-bin/note?start-exec"]}}
        preStop: {exec: {command: [wget, -qO-, "http://<peer>:18540/cgi-bin/note?stop-exec"]}}
    - name: http
      command: *until-stopped
      lifecycle:
        postStart: {httpGet: {host: <peer>, port: 18540, path: "/cgi-bin/note?start-http"}}
        preStop: {httpGet: {host: <peer>, port: 18540, path: "/cgi-bin/note?stop-http"}}
  then:
  - when:
      phase: Running
      containers: {exec: {log: "up\n"}, http: {log: "up\n"}}
      peer: "start-exec start-http\n"
    delete: [pods/hooks-call-a-peer-at-start-and-on-deletion]
  expect:
    phase: Succeeded
    gone: true
    peer: "start-exec start-http\nstart-exec start-http stop-exec stop-http\n"
