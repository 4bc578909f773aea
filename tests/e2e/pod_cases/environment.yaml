# Environment variables, their sources, and $(VAR) references.

- name: env-stays-text
  spec:
    containers:
    - name: main
      command: [sh, -c, 'printf "[%s]\n" "$A" "$B" "$C" "$D"']
      env:
      - {name: A, value: "it's \"quoted\" `id` $HOME"}
      - {name: B, value: "line one\n#SBATCH --nodes=9"}
      - {name: C, value: "a,b=c; d"}
      - {name: D, value: ""}
  expect:
    phase: Succeeded
    containers:
      main: {log: "[it's \"quoted\" `id` $HOME]\n[line one\n#SBATCH --nodes=9]\n[a,b=c; d]\n[]\n"}

- name: env-per-container
  spec:
    containers:
    - {name: a, command: &who [sh, -c, 'echo "${WHO-unset}"'], env: [{name: WHO, value: a}]}
    - {name: b, command: *who}
  expect: {phase: Succeeded, containers: {a: {log: "a\n"}, b: {log: "unset\n"}}}

- name: variable-references
  spec:
    containers:
    - name: main
      command: [echo]
      args: [$(A), $$(A), $(MISSING), $(B), "two  spaces"]
      env: [{name: A, value: x}, {name: B, value: $(A)y}]
  expect: {phase: Succeeded, containers: {main: {log: "x $(A) $(MISSING) xy two  spaces\n"}}}

- name: variable-reference-syntax
  spec:
    containers:
    - name: main
      command: [$(PROGRAM), "[%s]"]
      args: [$$$(A), $$$$(A), $$, a$, $(), $(A, $(A)$(A), $($(A)), $(EMPTY), "${A}", $A, \$(A),
             $(PATH), $(é$$)]
      env: [{name: PROGRAM, value: printf}, {name: A, value: x}, {name: EMPTY}]
  expect:
    phase: Succeeded
    containers:
      main:
        log: '[$x][$$(A)][$][a$][$()][$(A][xx][$($(A))][][${A}][$A][\x][$(PATH)][$(é$$)]'

- name: variable-references-resolve-once-and-in-order
  objects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: resolve-once}, data: {RAW: $(A)$$}}
  spec:
    containers:
    - name: main
      command: [sh, -c, 'echo "$EARLY $A $ESCAPED $COPY $KEY $*"', sh, $(EARLY), $(A), $(RAW)]
      envFrom: [{configMapRef: {name: resolve-once}}]
      env:
      - {name: EARLY, value: $(A)}
      - {name: A, value: "1"}
      - {name: A, value: $(A)2}
      - {name: ESCAPED, value: $$(A)}
      - {name: COPY, value: $(RAW)}
      - {name: KEY, valueFrom: {configMapKeyRef: {name: resolve-once, key: RAW}}}
  expect:
    phase: Succeeded
    containers: {main: {log: "$(A) 12 $(A) $(A)$$ $(A)$$ $(A) 12 $(A)$$\n"}}

# The shell changes its own variables, so these cases read what it was started with.
- name: env-holds-nothing-else
  spec:
    enableServiceLinks: false
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        tr '\0' '\n' < /proc/$$$$/environ | cut -d= -f1 | sort |
          grep -vE '^(SLURM|APPTAINER|SINGULARITY)_'
  expect: {phase: Succeeded}

- name: env-names-that-a-shell-cannot-hold
  spec:
    containers:
    - name: main
      command: [sh, -c, 'echo "$0"; tr "\0" "\n" < /proc/$$$$/environ | grep =odd | sort', $(a.b)]
      env:
      - {name: a.b, value: odd dot}
      - {name: a-b, value: odd dash}
      - {name: 1st, value: odd one}
      - {name: a b, value: odd space}
      - {name: lower, value: "odd é \\ \t "}
  expect:
    phase: Succeeded
    containers:
      main:
        log: "odd dot\n1st=odd one\na b=odd space\na-b=odd dash\na.b=odd dot\nlower=odd é \\ \t \n"

- name: env-names-that-mean-something-to-a-launcher
  spec:
    containers:
    - name: main
      command: [/bin/sh, -c, '/bin/tr "\0" "\n" < /proc/$$$$/environ | /bin/grep =/own | /bin/sort']
      env:
      - {name: HOME, value: /own/home}
      - {name: PATH, value: /own/bin}
      - {name: HOSTNAME, value: /own/name}
      - {name: IFS, value: /own}
      - {name: PWD, value: /own/pwd}
      - {name: UID, value: /own/uid}
      - {name: USER, value: /own/user}
      - {name: PS1, value: /own/prompt}
      - {name: SHLVL, value: /own/level}
      - {name: LANG, value: /own/lang}
      - {name: TMPDIR, value: /own/tmp}
      - {name: LD_LIBRARY_PATH, value: /own/lib}
      - {name: LD_PRELOAD, value: /own/absent.so}
      - {name: PYTHONHOME, value: /own/python}
      - {name: APPTAINERENV_OTHER, value: /own/other}
  expect: {phase: Succeeded}

- name: env-and-arguments-may-be-large
  spec:
    containers:
    - name: main
      command: [sh, -c, 'echo ${#D} ${#E} ${#0}', $(D)]
      env:
      - {name: A, value: "0123456789 '\"\\,;0123456789 '\"\\,;0123456789 '\"\\,;0123456789 '\"\\,;"}
      - {name: B, value: $(A)$(A)$(A)$(A)$(A)$(A)$(A)$(A)$(A)$(A)}
      - {name: C, value: $(B)$(B)$(B)$(B)$(B)$(B)$(B)$(B)$(B)$(B)}
      - {name: D, value: $(C)$(C)$(C)$(C)$(C)$(C)$(C)$(C)$(C)$(C)$(C)$(C)$(C)$(C)$(C)}
      - {name: E, value: $(D)}
  expect: {phase: Succeeded, containers: {main: {log: "96000 96000 96000\n"}}}

- name: env-field-refs
  metadata: {labels: {example.com/tier: gold}, annotations: {note: "two\nlines"}}
  spec:
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        echo "$NAME $ACCOUNT $LABEL [${ABSENT-unset}] $NOTE ${#ID}"
        [ "$NODE" ] && [ "$HOST" ] && [ "$IP" ] && [ "${IPS%%,*}" = "$IP" ] && [ "$0" = "$IP" ]
      - $(IP)
      env:
      - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      - {name: ID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
      - {name: ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
      - {name: LABEL, valueFrom: {fieldRef: {fieldPath: "metadata.labels['example.com/tier']"}}}
      - {name: ABSENT, valueFrom: {fieldRef: {fieldPath: "metadata.labels['absent']"}}}
      - {name: NOTE, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['note']"}}}
      - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
      - {name: HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
      - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      - {name: IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}
  expect:
    phase: Succeeded
    containers: {main: {log: "env-field-refs default gold [] two\nlines 36\n"}}

- name: env-resource-field-refs
  spec:
    initContainers:
    - name: init
      command: [echo, $(OWN), $(OTHER)]
      env:
      - {name: OWN, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}
      - name: OTHER
        valueFrom: {resourceFieldRef: {containerName: main, resource: limits.cpu, divisor: 1m}}
    containers:
    - name: main
      command: [echo, $(A), $(B), $(C), $(D), $(E)]
      resources: {requests: {cpu: 10m, memory: 100M}, limits: {cpu: 750m, memory: 128Mi}}
      env:
      - {name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
      - {name: B, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}}
      - {name: C, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
      - {name: D, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1M}}}
      - {name: E, valueFrom: {resourceFieldRef: {resource: requests.memory, divisor: 1Mi}}}
  expect: {phase: Succeeded, containers: {main: {log: "1 10 134217728 135 96\n"}}}

- name: env-sources-and-precedence
  objects:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: env-sources}
    data: {A: map, B: map, C: map, D: map}
    binaryData: {BINARY: YmluYXJ5}
  - {apiVersion: v1, kind: Secret, metadata: {name: env-sources}, stringData: {B: "secret\n"}}
  spec:
    containers:
    - name: main
      command: [sh, -c, 'echo "$A $B $C $D $P_A $KEY ${BINARY-unset} ${OPTIONAL-unset}"']
      envFrom:
      - configMapRef: {name: env-sources}
      - secretRef: {name: env-sources}
      - {configMapRef: {name: env-sources}, prefix: P_}
      - configMapRef: {name: env-sources-absent, optional: true}
      - secretRef: {name: env-sources-absent, optional: true}
      env:
      - {name: C, value: env-$(C)}
      - {name: D, valueFrom: {configMapKeyRef: {name: env-sources, key: absent, optional: true}}}
      - {name: KEY, valueFrom: {secretKeyRef: {name: env-sources, key: B}}}
      - name: OPTIONAL
        valueFrom: {secretKeyRef: {name: env-sources-absent, key: B, optional: true}}
  expect:
    phase: Succeeded
    containers: {main: {log: "map secret\n env-map map map secret\n unset unset\n"}}

- name: missing-config
  spec:
    containers:
    - {name: main, command: [echo, never], envFrom: [{configMapRef: {name: missing-config}}]}
  expect: {phase: Pending, containers: {main: {state: waiting, reason: CreateContainerConfigError}}}

- name: missing-key-holds-back-only-its-container
  objects:
  - {apiVersion: v1, kind: Secret, metadata: {name: missing-key}, stringData: {other: x}}
  spec:
    containers:
    - name: held
      command: [echo, never]
      env: [{name: A, valueFrom: {secretKeyRef: {name: missing-key, key: absent}}}]
    - {name: free, command: [echo, ran]}
  expect:
    phase: Pending
    containers: {held: {reason: CreateContainerConfigError}, free: {exitCode: 0}}

# The init container gives the kubelet time to learn of the Services.
- name: service-links
  objects:
  - apiVersion: v1
    kind: Service
    metadata: {name: service-links}
    spec: {ports: [{name: web-ui, port: 18530}, {name: stats, port: 18531, protocol: UDP}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: service-links-headless}
    spec: {clusterIP: None, ports: [{port: 18532}]}
  spec:
    initContainers: [{name: init, command: ["true"]}]
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        env | grep ^SERVICE_LINKS_ | sed "s/$SERVICE_LINKS_SERVICE_HOST/IP/" | sort
        [ "$COPY" = 18531 ] && [ $(SERVICE_LINKS_SERVICE_PORT) = 18530 ]
      env:
      - {name: COPY, value: $(SERVICE_LINKS_SERVICE_PORT_STATS)}
      - {name: SERVICE_LINKS_PORT, value: overridden}
  expect:
    phase: Succeeded
    containers:
      main:
        log: |
          SERVICE_LINKS_PORT=overridden
          SERVICE_LINKS_PORT_18530_TCP=tcp://IP:18530
          SERVICE_LINKS_PORT_18530_TCP_ADDR=IP
          SERVICE_LINKS_PORT_18530_TCP_PORT=18530
          SERVICE_LINKS_PORT_18530_TCP_PROTO=tcp
          SERVICE_LINKS_PORT_18531_UDP=udp://IP:18531
          SERVICE_LINKS_PORT_18531_UDP_ADDR=IP
          SERVICE_LINKS_PORT_18531_UDP_PORT=18531
          SERVICE_LINKS_PORT_18531_UDP_PROTO=udp
          SERVICE_LINKS_SERVICE_HOST=IP
          SERVICE_LINKS_SERVICE_PORT=18530
          SERVICE_LINKS_SERVICE_PORT_STATS=18531
          SERVICE_LINKS_SERVICE_PORT_WEB_UI=18530

- name: env-prefixes-and-single-keys
  objects:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: env-prefixes}, data: {m: from map}}
  - {apiVersion: v1, kind: Secret, metadata: {name: env-prefixes}, stringData: {s: from secret}}
  spec:
    containers:
    - name: main
      command: [sh, -c, 'tr "\0" "\n" < /proc/$$$$/environ | grep "=from " | sort']
      envFrom:
      - {prefix: "7-", configMapRef: &source {name: env-prefixes}}
      - {prefix: "$%", configMapRef: *source}
      - {prefix: "7-", secretRef: *source}
      - {prefix: "#!@", secretRef: *source}
      - {prefix: UP_, secretRef: *source}
      env:
      - {name: M, valueFrom: {configMapKeyRef: {name: env-prefixes, key: m}}}
      - {name: S, valueFrom: {secretKeyRef: {name: env-prefixes, key: s}}}
  expect:
    phase: Succeeded
    containers:
      main:
        log: |
          #!@s=from secret
          $%m=from map
          7-m=from map
          7-s=from secret
          M=from map
          S=from secret
          UP_s=from secret

- name: env-namespace-uid-and-addresses
  spec:
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        echo $NAMESPACE $ID $IP $HOST $HOSTS |
          sed -E 's/^<namespace> [-0-9a-f]{36} /OWN UID /; s/([0-9]+\.){3}[0-9]+/IP/g'
        [ "$HOSTS" = "$HOST" ]
      env:
      - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
      - {name: ID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
      - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      - {name: HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
      - {name: HOSTS, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}
  expect: {phase: Succeeded, containers: {main: {log: "OWN UID IP IP IP\n"}}}
