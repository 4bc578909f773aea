# ConfigMap, Secret, projected, downward API and emptyDir volumes, and how they are mounted.

- name: config-items-and-modes
  objects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: config-items}, data: {one: "1\n", two: x}}
  - {apiVersion: v1, kind: Secret, metadata: {name: config-items}, stringData: {key: "k\n"}}
  spec:
    containers:
    - name: main
      command: [sh, -c, cat /c/deep/one; ls /c; stat -Lc %a /c/deep/one /s/key; cat /s/key]
      volumeMounts: [{name: c, mountPath: /c}, {name: s, mountPath: /s}]
    volumes:
    - {name: c, configMap: {name: config-items, items: [{key: one, path: deep/one, mode: 0555}]}}
    - {name: s, secret: {secretName: config-items, defaultMode: 0444}}
  expect: {phase: Succeeded, containers: {main: {log: "1\ndeep\n555\n444\nk\n"}}}

- name: projected-whole
  objects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: projected-whole}, data: {a: "A\n"}}
  - {apiVersion: v1, kind: Secret, metadata: {name: projected-whole}, stringData: {b: "B\n"}}
  spec:
    containers:
    - name: main
      command: [sh, -c, ls /p; cat /p/a /p/b /p/name]
      volumeMounts: [{name: p, mountPath: /p}]
    volumes:
    - name: p
      projected:
        sources:
        - configMap: {name: projected-whole}
        - secret: {name: projected-whole}
        - downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}
  expect: {phase: Succeeded, containers: {main: {log: "a\nb\nname\nA\nB\nprojected-whole"}}}

- name: config-bytes-layout-and-read-only
  objects:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: config-bytes}
    data: {.hidden: "é\r\n", empty: ""}
    binaryData: {bytes: AP8KgA==}
  spec:
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        cd /c
        cat bytes .hidden empty | xxd -p
        ls -A | sed 's/^\.\.[0-9].*/..TIME/'
        readlink bytes
        stat -Lc '%n %a' . ..data bytes
        touch new bytes 2>&1
        exit 0
      volumeMounts: [{name: c, mountPath: /c, readOnly: false}]
    volumes: [{name: c, configMap: {name: config-bytes}}]
  expect:
    phase: Succeeded
    containers:
      main:
        log: |
          00ff0a80c3a90d0a
          ..TIME
          ..data
          .hidden
          bytes
          empty
          ..data/bytes
          . 777
          ..data 755
          bytes 644
          touch: new: Read-only file system
          touch: bytes: Read-only file system

- name: optional-sources-and-later-sources-winning
  objects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: optional-sources}, data: {a: "map\n"}}
  - {apiVersion: v1, kind: Secret, metadata: {name: optional-sources}, stringData: {a: "secret\n"}}
  spec:
    containers:
    - name: main
      command: [sh, -c, ls /v/none; ls /v/some; cat /v/p/a; stat -Lc %a /v/p/a]
      volumeMounts:
      - {name: none, mountPath: /v/none}
      - {name: some, mountPath: /v/some}
      - {name: p, mountPath: /v/p}
    volumes:
    - {name: none, secret: {secretName: optional-sources-absent, optional: true}}
    - name: some
      configMap:
        name: optional-sources
        optional: true
        items: [{key: a, path: first}, {key: absent, path: absent}, {key: a, path: second}]
    - name: p
      projected:
        defaultMode: 0440
        sources:
        - configMap: {name: optional-sources}
        - configMap: {name: optional-sources-absent, optional: true}
        - secret: {name: optional-sources}
  expect: {phase: Succeeded, containers: {main: {log: "first\nsecond\nsecret\n440\n"}}}

- name: missing-volume-holds-back-every-container
  spec:
    containers:
    - {name: other, command: [echo, never]}
    - {name: main, command: [echo, never], volumeMounts: [{name: s, mountPath: /s}]}
    volumes: [{name: s, secret: {secretName: missing-volume}}]
  expect: {phase: Pending, containers: {other: {state: waiting, reason: ContainerCreating}}}

- name: downward-api-files
  metadata:
    labels: {case.example.com/b: two, case.example.com/a: ""}
    annotations: {case.example.com/note: "say \"é\"\n\t\\ <&> \x01"}
  spec:
    containers:
    - name: main
      command: [sh, -c, 'cd /d; grep -h ^case.example labels annotations; cat one/b memory']
      resources: {limits: {memory: 128Mi}}
      volumeMounts: [{name: d, mountPath: /d}]
    volumes:
    - name: d
      downwardAPI:
        items:
        - {path: labels, fieldRef: {fieldPath: metadata.labels}}
        - {path: annotations, fieldRef: {fieldPath: metadata.annotations}}
        - {path: one/b, fieldRef: {fieldPath: "metadata.labels['case.example.com/b']"}}
        - path: memory
          resourceFieldRef: {containerName: main, resource: limits.memory, divisor: 1Ki}
  expect:
    phase: Succeeded
    containers:
      main:
        log: |-
          case.example.com/a=""
          case.example.com/b="two"
          case.example.com/note="say \"é\"\n\t\\ <&> \x01"
          two131072

- name: empty-dir-read-only-for-one-mount
  spec:
    containers:
    - name: main
      command: [sh, -c, 'stat -c %a /w; ls -A /w; echo hi > /w/f; cat /ro/f; ! touch /ro/f 2>&1']
      volumeMounts: [{name: w, mountPath: /w}, {name: w, mountPath: /ro, readOnly: true}]
    volumes: &work [{name: w, emptyDir: {}}]
  expect:
    phase: Succeeded
    containers: {main: {log: "777\nhi\ntouch: /ro/f: Read-only file system\n"}}

- name: empty-dir-in-memory
  spec:
    initContainers:
    - name: init
      command: [sh, -c, echo kept > /m/f]
      volumeMounts: &m [{name: m, mountPath: /m}]
    containers: [{name: main, command: [sh, -c, cat /m/f; stat -fc %T /m], volumeMounts: *m}]
    volumes: [{name: m, emptyDir: {medium: Memory, sizeLimit: 8Mi}}]
  expect: {phase: Succeeded, containers: {main: {log: "kept\ntmpfs\n"}}}

- name: sub-paths
  spec:
    initContainers:
    - name: init
      command: [sh, -c, echo plain > /plain/f; echo expanded > /expr/f; echo file > /w/file]
      env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
      volumeMounts:
      - {name: w, mountPath: /w}
      - {name: w, mountPath: /plain, subPath: a/$(POD)}
      - {name: w, mountPath: /expr, subPathExpr: b/$(POD)}
    containers:
    - name: main
      command: [sh, -c, 'cat /made-by-init; cd /w; grep . */*/f; stat -c %a a']
      volumeMounts: [{name: w, mountPath: /w}, {name: w, mountPath: /made-by-init, subPath: file}]
    volumes: *work
  expect:
    phase: Succeeded
    containers: {main: {log: "file\na/$(POD)/f:plain\nb/sub-paths/f:expanded\n777\n"}}

- name: mounts-cover-the-images-files
  objects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: mounts-cover}, data: {f: "mounted\n"}}
  spec:
    containers:
    - name: files
      command: [sh, -c, 'cd /etc; cat group app/new; [ ! -L group ] && grep -c ^root: passwd']
      volumeMounts:
      - {name: c, mountPath: /etc/group, subPath: f}
      - {name: c, mountPath: /etc/app/new, subPath: f}
    - name: folders
      command: [sh, -c, ls /tmp; ls /root]
      volumeMounts: [{name: c, mountPath: /tmp}, {name: c, mountPath: /root}]
    volumes: [{name: c, configMap: {name: mounts-cover}}]
  expect: {phase: Succeeded, containers: {files: {log: "mounted\nmounted\n1\n"}}}

- name: nested-mounts-in-any-order
  objects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: nested-mounts}, data: {f: "config\n"}}
  spec:
    containers:
    - name: main
      command: [sh, -c, cat /a/b/c/f; echo inner > /a/b/c/d/g; cat /inner/g; ls /outer/b]
      volumeMounts:
      - {name: inner, mountPath: /a/b/c/d}
      - {name: c, mountPath: /a/b/c}
      - {name: outer, mountPath: /a}
      - {name: inner, mountPath: /inner}
      - {name: outer, mountPath: /outer}
    volumes:
    - {name: inner, emptyDir: {}}
    - {name: outer, emptyDir: {}}
    - {name: c, configMap: {name: nested-mounts}}
  expect: {phase: Succeeded, containers: {main: {log: "config\ninner\nc\n"}}}

- name: mount-paths-with-odd-characters
  spec:
    containers:
    - name: main
      command: [sh, -c, 'echo hi > /w/f; for d; do cat "$d/f"; done', sh]
      args: [/a b, "/a,b=c", "/a:ro", "/'q\" $x é", /slash, /relative]
      volumeMounts:
      - {name: w, mountPath: /w}
      - {name: w, mountPath: /a b}
      - {name: w, mountPath: "/a,b=c"}
      - {name: w, mountPath: "/a:ro"}
      - {name: w, mountPath: "/'q\" $x é"}
      - {name: w, mountPath: //slash/}
      - {name: w, mountPath: relative}
    volumes: *work
  expect: {phase: Succeeded, containers: {main: {log: "hi\nhi\nhi\nhi\nhi\nhi\n"}}}

- name: service-account-files
  objects: [{apiVersion: v1, kind: ServiceAccount, metadata: {name: service-account-files}}]
  spec:
    serviceAccountName: service-account-files
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        cd /var/run/secrets/kubernetes.io/serviceaccount
        stat -Lc '%n %a' *
        head -n 1 ca.crt
        [ "`cat namespace`" = "$NAMESPACE" ] && echo own namespace
        claims() { { cut -d. -f2 $1 | tr _- /+; echo ==; } | base64 -d 2>/dev/null; }
        claims token | grep -oE '"(pod|serviceaccount)":."name":"[^"]*"'
        claims /t/token | grep -o '"aud":[^]]*]'
      env: [{name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]
      volumeMounts: [{name: t, mountPath: /t}]
    volumes:
    - name: t
      projected: {sources: [{serviceAccountToken: {path: token, audience: nobody}}]}
  expect: {phase: Succeeded}

- name: service-account-automount-off
  spec:
    automountServiceAccountToken: false
    containers: [{name: main, command: [test, "!", -e, /var/run/secrets]}]
  expect: {phase: Succeeded}

- name: empty-dir-modes-for-root-and-others
  spec:
    securityContext: {seLinuxOptions: {level: s0}}
    containers:
    - name: root
      command: &modes
      - sh
      - -c
      - |
        stat -fc %T /memory
        stat -c %a /disk /memory
        for folder in /disk /memory; do
          for mode in 644 666 777; do
            f=$folder/`id -u`-$mode
            echo text > $f && chmod $mode $f && echo `stat -c '%a %u' $f; cat $f`
          done
        done
      volumeMounts: &both [{name: disk, mountPath: /disk}, {name: memory, mountPath: /memory}]
    - {name: user, command: *modes, securityContext: {runAsUser: 1001}, volumeMounts: *both}
    volumes: [{name: disk, emptyDir: {}}, {name: memory, emptyDir: {medium: Memory}}]
  expect:
    phase: Succeeded
    containers:
      root:
        log: "tmpfs\n777\n1777\n644 0 text\n666 0 text\n777 0 text\n\
          644 0 text\n666 0 text\n777 0 text\n"
      user:
        log: "tmpfs\n777\n1777\n644 1001 text\n666 1001 text\n777 1001 text\n\
          644 1001 text\n666 1001 text\n777 1001 text\n"

- name: sub-path-may-not-expand-to-outside
  spec:
    containers:
    - name: parent
      command: [echo, never]
      env: [{name: PART, value: ..}]
      volumeMounts: &part [{name: w, mountPath: /w, subPathExpr: $(PART)}]
    - name: absolute
      command: [echo, never]
      env: [{name: PART, value: /tmp}]
      volumeMounts: *part
    volumes: *work
  expect:
    phase: Pending
    containers: {parent: &held {reason: CreateContainerConfigError}, absolute: *held}
