package config

import (
	"errors"
	"time"
)

// Kubernetes configures the back end of that name. Its fields may be zero, but for InitImage.
type Kubernetes struct {
	Kubeconfig, Namespace string
	InitImage, FullImage  string
	PullPolicy            string
	PullSecrets           []string
	NodeSelector          map[string]string
	Tolerate              []string
	CPURequest            float64
	StartTimeout          time.Duration
}

func (f *file) decodeKubernetes(v value) {
	k := &f.Kubernetes
	v.fields(keys{
		"kubeconfig":         one(&k.Kubeconfig, v.existingFile),
		"namespace":          one(&k.Namespace, text),
		"init_image":         one(&k.InitImage, text),
		"full_image":         one(&k.FullImage, text),
		"image_pull_policy":  one(&k.PullPolicy, oneOf("IfNotPresent", "Always", "Never")),
		"image_pull_secrets": many(&k.PullSecrets, text),
		"node_selector": func(v value) {
			k.NodeSelector = map[string]string{}
			v.entries(func(label string, entry value) {
				var wanted string
				one(&wanted, text)(entry)
				k.NodeSelector[label] = wanted
			})
		},
		"tolerate":      many(&k.Tolerate, text),
		"cpu_request":   one(&k.CPURequest, positive),
		"start_timeout": one(&k.StartTimeout, duration),
	})
}

// checkKubernetes refuses to guess images, since a node would ask a public registry for a bare name.
func (c *Config) checkKubernetes() error {
	if c.Backend == "kubernetes" && (c.Image == "" || c.Kubernetes.InitImage == "") {
		return errors.New("the kubernetes back end needs images that its nodes can pull: " +
			"set image to the runtime image, and kubernetes.init_image to the daemon's own")
	}
	return nil
}
