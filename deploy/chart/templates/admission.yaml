{{/* A policy and its binding. Takes the name, the resource, the operations, and the rest of the spec. */}}
{{- define "ccm.policy" -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ first . | toYaml }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [{{ index . 1 }}]
        operations: [{{ index . 2 }}]
  {{- last . | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ first . | toYaml }}
spec:
  policyName: {{ first . | toYaml }}
  validationActions: [Deny]
{{- end }}

{{- define "ccm.class" -}}
{{ dig "load-balancer-class" "" (include "ccm.args" . | fromYaml) | trimAll " \t\r\n\"'" }}
{{- end }}

{{/* As the daemon reads --reserved-ports. A policy cannot see other Services, so their node ports are left out. */}}
{{- define "ccm.reservedPortsPolicy" -}}
{{- $items := list }}
{{- range include "ccm.keyword" (list . "reserved-ports" "") | splitList "," }}
  {{- $items = regexReplaceAll "^0+([1-9])" (trimAll " \t\r\n\"'" .) "${1}" | append $items }}
{{- end }}
{{- $items = compact $items | default (list "default") }}
{{- $ports := list }}
{{- range without $items "none" "node-ports" }}
  {{- if eq . "default" }}
    {{- range list 22 179 2379 2380 6443 9345 10250 10256 }}{{ $ports = append $ports (print . "/TCP") }}{{ end }}
    {{- range list 4789 8472 51820 51821 }}{{ $ports = append $ports (print . "/UDP") }}{{ end }}
  {{- else if not (regexMatch "^[1-9][0-9]{0,4}(/(tcp|udp|sctp))?$" .) }}
    {{- fail (printf "args.reserved-ports: %q must be a port such as 22 or 53/UDP, or default, node-ports or none" .) }}
  {{- else }}
    {{- $ports = append $ports (contains "/" . | ternary . (print . "/tcp") | upper) }}
  {{- end }}
{{- end }}
{{- $hasIngress := and (has "default" $items) (eq (include "ccm.keyword" (list . "program" "k3s")) "rke2") }}
{{- $classes := include "ccm.class" . | list | compact }}
{{- if include "ccm.switch" (list . "serve-classless" true) }}{{ $classes = append $classes "" }}{{ end -}}
matchConditions:
  - name: served
    expression: >-
      object.spec.type == "LoadBalancer" && object.spec.?loadBalancerClass.orValue("") in {{ toJson $classes }}
variables:
  - name: direct
    expression: >-
      object.metadata.?annotations[?"ccm.internal/svclb-mode"]
      .orValue({{ include "ccm.keyword" (list . "svclb-mode" "pods") | toJson }}).lowerAscii().contains("direct")
  - name: held
    expression: >-
      oldObject == null || oldObject.spec.type != "LoadBalancer" ? [] :
      oldObject.spec.ports.map(port, string(port.port) + "/" + port.protocol)
  - name: gained
    expression: >-
      object.spec.ports.map(port, string(port.port) + "/" + port.protocol).filter(port, !(port in variables.held) &&
      (port in {{ toJson $ports }}{{ if $hasIngress }} || variables.direct && port in ["80/TCP", "443/TCP"]{{ end }}))
validations:
  - expression: size(variables.gained) == 0
    messageExpression: >-
      "port " + variables.gained[0] + " is reserved for the Nodes' own use: use another, or change --reserved-ports"
{{- end }}

{{/* The built-in ServiceLB rewrites the addresses of every LoadBalancer whose endpoints change, whatever its class. */}}
{{- define "ccm.protectClassPolicy" -}}
matchConditions:
  - name: built-in
    expression: request.userInfo.username in ["k3s-cloud-controller-manager", "rke2-cloud-controller-manager"]
  - name: our-class
    expression: object.spec.?loadBalancerClass.orValue("") == {{ include "ccm.class" . | toJson }}
validations:
  - expression: object.?status.?loadBalancer.?ingress.orValue([]) == oldObject.?status.?loadBalancer.?ingress.orValue([])
    message: the addresses of this class are managed by {{ include "ccm.name" . }}
{{- end }}

{{- if and (eq .Values.provider "servicelb") (not .Values.plan.enabled) }}
{{- $name := include "ccm.name" . }}
{{- if .Values.admissionPolicy.reservedPorts }}
{{ include "ccm.policy" (list (print $name "-reserved-ports") "services" "CREATE, UPDATE" (include "ccm.reservedPortsPolicy" .)) }}
{{- end }}
{{- $protects := .Values.admissionPolicy.protectClass }}
{{- if kindIs "invalid" $protects }}
  {{- $hasPolicies := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
  {{- $protects = and $hasPolicies (not (include "ccm.switch" (list . "serve-classless" true))) }}
{{- end }}
{{- if and $protects (include "ccm.class" .) }}
{{ include "ccm.policy" (list (print $name "-protect-class") "services/status" "UPDATE" (include "ccm.protectClassPolicy" .)) }}
{{- end }}
{{- end }}
