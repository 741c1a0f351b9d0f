package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/plumbing/wait"
	"github.com/skilld/skilld/internal/sandbox"
)

// rewatchPause spaces out watches that the API server ends.
const rewatchPause = 200 * time.Millisecond

var errDeleted = errors.New("the pod has been deleted")

// awaitPod returns a pod once done accepts it. With an error, it returns the last that it saw, or nil.
func (c *client) awaitPod(ctx context.Context, name string, done func(*core.Pod) bool) (last *core.Pod, err error) {
	for {
		options := meta.ListOptions{FieldSelector: "metadata.name=" + name}
		pods, err := c.listPods(ctx, options)
		if err != nil {
			return last, err
		}
		if len(pods.Items) == 0 {
			return last, errDeleted
		}
		if last = &pods.Items[0]; done(last) {
			return last, nil
		}
		options.Watch, options.ResourceVersion = true, pods.ResourceVersion
		changes, err := c.list("pods", options).Namespace(c.namespace).Watch(ctx)
		if err != nil {
			return last, c.failed("watch a pod", err)
		}
		for change := range changes.ResultChan() {
			pod, isPod := change.Object.(*core.Pod)
			if !isPod || change.Type == watch.Deleted {
				break
			}
			if last = pod; done(last) {
				changes.Stop()
				return last, nil
			}
		}
		changes.Stop()
		if wait.Within(rewatchPause, ctx.Done()) {
			return last, context.Cause(ctx)
		}
	}
}

// awaitRunning returns the node on which a pod's containers run, or why they do not.
func (b *Backend) awaitRunning(ctx context.Context, name string) (node string, err error) {
	bounded, cancel := context.WithTimeout(ctx, b.options.StartTimeout)
	defer cancel()
	pod, err := b.client.awaitPod(bounded, name, func(pod *core.Pod) bool {
		running := stateOf(pod, scriptName).Running != nil && stateOf(pod, streamName).Running != nil
		return running || startFailure(pod) != nil
	})
	switch {
	case err == nil:
		return pod.Spec.NodeName, startFailure(pod)
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case errors.Is(err, errDeleted):
		return "", fault.New(fault.EngineUnavailable, "the pod was deleted as it started: try again")
	case bounded.Err() == nil || pod == nil:
		return "", err
	case pod.Spec.NodeName == "":
		return "", fault.New(fault.EngineUnavailable, "no node took the pod within %v (%.500s): "+
			"try again, add nodes, or check the run's limits and kubernetes.node_selector",
			b.options.StartTimeout, whyUnscheduled(pod))
	}
	return "", fault.New(fault.EngineUnavailable, "the pod did not start on node %s within %v (%.500s): "+
		"check the node, or raise kubernetes.start_timeout",
		pod.Spec.NodeName, b.options.StartTimeout, b.client.lastEvent(ctx, name))
}

func stateOf(pod *core.Pod, container string) core.ContainerState {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == container {
			return status.State
		}
	}
	return core.ContainerState{}
}

// isTakenAway reports whether a pod is being deleted or evicted, and so ends through no fault of its own.
func isTakenAway(pod *core.Pod) bool { return pod.DeletionTimestamp != nil || pod.Status.Reason != "" }

// startFailure returns an error if a pod's status shows that waiting for it is of no use.
func startFailure(pod *core.Pod) error {
	for i, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		state, shouldEnd := stateOf(pod, container.Name), i < len(pod.Spec.InitContainers)
		if ended := state.Terminated; ended != nil && !isTakenAway(pod) && (ended.ExitCode != 0 || !shouldEnd) {
			return fault.New(fault.SandboxUnsupported,
				"container %s ended with code %d as it started on node %s (%.500s): check image %s, and the run's limits",
				container.Name, ended.ExitCode, pod.Spec.NodeName,
				cmp.Or(strings.TrimSpace(ended.Message), ended.Reason), container.Image)
		}
		if state.Waiting == nil {
			continue
		}
		switch why := state.Waiting.Message; state.Waiting.Reason {
		case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName":
			return fault.New(fault.ImageMissing, "node %s cannot get image %s (%.500s): "+
				"push it to a registry that the nodes reach, and check kubernetes.image_pull_secrets",
				pod.Spec.NodeName, container.Image, why)
		case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
			return fault.New(fault.SandboxUnsupported, "node %s cannot start a container of image %s (%.500s): check both",
				pod.Spec.NodeName, container.Image, why)
		}
	}
	if pod.Status.Phase == core.PodFailed {
		return fault.New(fault.EngineUnavailable, "node %s gave the pod up (%s: %.500s): try again",
			pod.Spec.NodeName, pod.Status.Reason, pod.Status.Message)
	}
	return nil
}

func whyUnscheduled(pod *core.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == core.PodScheduled && condition.Message != "" {
			return condition.Message
		}
	}
	return "the scheduler has not looked at it"
}

// lastEvent tells what a pod's status does not, such as that a pull goes on, or that its network failed.
func (c *client) lastEvent(ctx context.Context, name string) string {
	var events core.EventList
	about := c.list("events", meta.ListOptions{FieldSelector: "involvedObject.name=" + name})
	if c.do(ctx, "list events", about, &events) != nil || len(events.Items) == 0 {
		return "it has no events that skilld may read"
	}
	return slices.MaxFunc(events.Items, func(a, b core.Event) int {
		return cmp.Or(a.LastTimestamp.Compare(b.LastTimestamp.Time), strings.Compare(a.Name, b.Name))
	}).Message
}

// awaitExit returns how a pod's init ended.
func (c *client) awaitExit(ctx context.Context, name string) (sandbox.Exit, error) {
	pod, err := c.awaitPod(ctx, name, func(pod *core.Pod) bool { return stateOf(pod, scriptName).Terminated != nil })
	if err != nil {
		return sandbox.Exit{Code: -1}, fmt.Errorf("the cluster did not say how the pod ended: %w", err)
	}
	ended := stateOf(pod, scriptName).Terminated
	// The reason stays from any earlier kill, whatever ends the pod.
	outOfMemory := ended.Reason == "OOMKilled" && !isTakenAway(pod)
	return sandbox.Exit{Code: int(ended.ExitCode), OutOfMemory: outOfMemory, Advice: pod.Status.Message}, nil
}
