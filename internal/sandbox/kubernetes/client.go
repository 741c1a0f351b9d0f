package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	batch "k8s.io/api/batch/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/skilld/skilld/fault"
)

// callTimeout bounds a call that neither watches nor streams.
const callTimeout = 30 * time.Second

// silenceLibrary keeps client-go from writing to stderr each time that a stream is closed. The errors
// that matter come back from its calls.
var silenceLibrary = sync.OnceFunc(func() { klog.SetLogger(logr.Discard()) })

// client calls the API server about one namespace. client-go's typed clients would bring every API
// group into the daemon, and it needs two.
type client struct {
	config      *rest.Config
	http        *http.Client
	core, batch *rest.RESTClient
	parameters  runtime.ParameterCodec
	namespace   string
}

func newClient(kubeconfig, namespace string) (*client, error) {
	silenceLibrary()
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = kubeconfig, nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	config, err := loader.ClientConfig()
	if err == nil && namespace == "" {
		namespace, _, err = loader.Namespace()
	}
	c := &client{config: config, namespace: namespace}
	if err == nil {
		err = c.connect()
	}
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("there is no kubeconfig, and skilld is not in a pod with a service account's token")
	}
	if err != nil {
		return nil, fault.New(fault.InvalidConfig,
			"cannot find the cluster (%v): check kubernetes.kubeconfig", err).Because(err)
	}
	return c, nil
}

func (c *client) connect() (err error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(core.AddToScheme(scheme), batch.AddToScheme(scheme)); err != nil {
		return err
	}
	c.parameters = runtime.NewParameterCodec(scheme)
	c.config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	// The daemon's queue bounds the calls, and the API server has its own fair queue.
	c.config.QPS, c.config.UserAgent, c.config.WarningHandler = -1, "skilld", rest.NoWarnings{}
	if c.http, err = rest.HTTPClientFor(c.config); err != nil {
		return err
	}
	forGroup := func(path string, version schema.GroupVersion) (*rest.RESTClient, error) {
		config := *c.config
		config.APIPath, config.GroupVersion = path, &version
		return rest.RESTClientForConfigAndClient(&config, c.http)
	}
	if c.core, err = forGroup("/api", core.SchemeGroupVersion); err == nil {
		c.batch, err = forGroup("/apis", batch.SchemeGroupVersion)
	}
	return err
}

// do makes a call in the namespace, and decodes its answer if into is set.
func (c *client) do(ctx context.Context, action string, request *rest.Request, into runtime.Object) error {
	result := request.Namespace(c.namespace).Timeout(callTimeout).Do(ctx)
	err := result.Error()
	if err == nil && into != nil {
		err = result.Into(into)
	}
	return c.failed(action, err)
}

// failed turns the error of a call into a fault that says what to do.
func (c *client) failed(action string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, context.Canceled) {
		return fmt.Errorf("ask the cluster to %s: %w", action, err)
	}
	var advice string
	reason := fault.SandboxUnsupported
	switch text := err.Error(); {
	case strings.Contains(text, "exceeded quota"):
		reason = fault.EngineUnavailable
		advice = "try again, raise the namespace's quota, or lower capacity.runs and pool.max"
	case strings.Contains(text, "violates PodSecurity"):
		advice = "label the namespace pod-security.kubernetes.io/enforce=privileged, " +
			"since an init container needs NET_ADMIN to take the pod's network away"
	case strings.Contains(text, "RuntimeClass"):
		advice = "set the tenant's runtime to a RuntimeClass of the cluster"
	case apierrors.IsUnauthorized(err), strings.Contains(text, "is forbidden: User"):
		advice = "check the daemon's service account and its Role"
	case apierrors.IsNotFound(err):
		advice = "check kubernetes.namespace"
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err):
		advice = "check the run's image and limits against the namespace's policies"
	default:
		return fault.New(fault.EngineUnavailable,
			"the cluster at %s failed to %s (%.300s): check its API server, and try again", c.config.Host, action, err).Because(err)
	}
	return fault.New(reason, "the cluster refused to %s in namespace %s (%.500s): %s",
		action, c.namespace, err, advice).Because(err)
}

// version returns the API server's, which it tells to anyone.
func (c *client) version(ctx context.Context) (string, error) {
	var answer struct{ GitVersion string }
	body, err := c.core.Get().AbsPath("/version").Timeout(callTimeout).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &answer)
	}
	return answer.GitVersion, c.failed("tell its version", err)
}

func (c *client) list(resource string, options meta.ListOptions) *rest.Request {
	return c.core.Get().Resource(resource).VersionedParams(&options, c.parameters)
}

func (c *client) listPods(ctx context.Context, options meta.ListOptions) (*core.PodList, error) {
	var pods core.PodList
	return &pods, c.do(ctx, "list pods", c.list("pods", options), &pods)
}

// remove deletes an object at once, and leaves what it owns to the cluster. One that is gone is no error.
func (c *client) remove(ctx context.Context, group *rest.RESTClient, resource, name string) error {
	options := &meta.DeleteOptions{
		GracePeriodSeconds: new(int64(0)), PropagationPolicy: new(meta.DeletePropagationBackground),
	}
	err := c.do(ctx, "delete "+resource, group.Delete().Resource(resource).Name(name).Body(options), nil)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
