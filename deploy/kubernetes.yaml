# A listening runner at wss://actwarden:8765. docs/deploying.md says how to make its two secrets.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: actwarden
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: actwarden}
  template:
    metadata:
      labels: {app.kubernetes.io/name: actwarden}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: runner
          image: actwarden:latest
          imagePullPolicy: IfNotPresent
          args:
            - --listen=0.0.0.0:8765
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
          env:
            - name: ACTWARDEN_TOKEN
              valueFrom:
                secretKeyRef: {name: actwarden-token, key: token}
          ports:
            - {name: runner, containerPort: 8765}
          readinessProbe:
            httpGet: {path: /healthz, port: runner, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: runner, scheme: HTTPS}
            initialDelaySeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 1Gi}
            limits: {memory: 8Gi, ephemeral-storage: 20Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: workspaces, mountPath: /tmp}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: workspaces
          emptyDir: {}
        - name: tls
          secret: {secretName: actwarden-tls, defaultMode: 288}  # 0440
---
apiVersion: v1
kind: Service
metadata:
  name: actwarden
spec:
  selector: {app.kubernetes.io/name: actwarden}
  ports:
    - {name: runner, port: 8765, targetPort: runner}
---
# Only pods with the client's label reach the runner, and the runner reaches nothing.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: actwarden
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: actwarden}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {actwarden/client: "true"}
      ports:
        - {port: 8765}
