# db-0 is the primary and db-1 its standby. The Secret `db` holds the password.
apiVersion: v1
kind: ConfigMap
metadata:
  name: db
data:
  entrypoint: |
    set -eu
    if [ "$(id -u)" = 0 ]; then
      mkdir -p "$PGDATA" /run/postgresql
      chown -R postgres:postgres "$PGDATA" /run/postgresql
      chmod 700 "$PGDATA"
      exec setpriv --reuid=postgres --regid=postgres --init-groups bash "$0"
    fi
    PATH=/usr/lib/postgresql/17/bin:$PATH
    if [ -e "$PGDATA/PG_VERSION" ]; then
      echo "Using the data that the volume holds"
    elif [ "$HOSTNAME" = db-0 ]; then
      echo "$PGPASSWORD" | initdb --auth=scram-sha-256 --pwfile=/dev/stdin
      printf 'host %s all all scram-sha-256\n' all replication >>"$PGDATA/pg_hba.conf"
    else
      until pg_isready --host=db-0.db; do sleep 1; done
      pg_basebackup --host=db-0.db --pgdata="$PGDATA" --checkpoint=fast --write-recovery-conf
    fi
    exec postgres -c listen_addresses='*' -c wal_retrieve_retry_interval=1s
---
apiVersion: v1
kind: Service
metadata:
  name: db
spec:
  clusterIP: None
  selector: {app: db}
  ports:
    - port: 5432
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  serviceName: db
  replicas: 2
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - name: postgres
          image: lab.test/debian:13
          command: [bash, /scripts/entrypoint]
          env:
            - {name: PGDATA, value: /data/17}
            - {name: PGUSER, value: postgres}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: db, key: password}
          ports:
            - containerPort: 5432
          readinessProbe:
            exec:
              command: [/usr/lib/postgresql/17/bin/pg_isready]
            periodSeconds: 1
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scripts, mountPath: /scripts}
      volumes:
        - name: scripts
          configMap: {name: db}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: sluice-shared
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
