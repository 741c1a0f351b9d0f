// Package sandbox runs a script in a container that is used once, or a session's commands in one
// that is kept. Nothing that comes out of a container is trusted.
//
// A caller describes a container with a [Spec], takes one from the [Pool], and runs a [Job] in it.
// The files are:
//
//   - sandbox.go: the [Backend] interface, through which containers are started and removed.
//     hardening.go and seccomp.go say how each must be confined, and initprogram.go which files it
//     needs beyond its image.
//   - pool.go: the pool's rules. group.go holds the containers of one spec, reconcile.go starts and
//     removes them, and check.go looks for leftovers and replaced images. prepare.go and warmup.go
//     do a run's work ahead of it.
//   - run.go: one job, over the stream of conn.go. output.go, changes.go and relay.go receive the
//     script's output, changed files and connections.
//   - session.go: a container that serves many jobs, and command.go: one of those. commandfiles.go
//     and mirror.go send it only the files that it lacks, and requests.go looks into it at any time.
package sandbox

import (
	"context"
	"io"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox/protocol"
)

// The places that a script sees.
const (
	// WorkspaceDir is the working folder, whose changes come back.
	WorkspaceDir = protocol.WorkspaceDir
	// SkillsDir is the parent of Job.SkillDir.
	SkillsDir = protocol.SkillsDir
	// HomeDir is the script's HOME.
	HomeDir = protocol.HomeDir
	// DependenciesDir holds the files of Environment.Dependencies, read-only.
	DependenciesDir = protocol.DependenciesDir
	// InitPath is where a back end puts skill-init. It has a top-level folder of its own, because a
	// folder in a layer would hide a link of the same name in the image, such as /opt.
	InitPath = protocol.InitPath
)

// Dependencies are the installed packages that a skill needs beyond its image. A back end gets them
// as a tree of files, and chooses how they reach a container: as a layer of the image, say, or by a
// copy into a volume before the init starts.
type Dependencies struct {
	// Digest identifies the files, so that a back end can cache them.
	Digest filetree.Hash
	// Tree returns the files and a function that releases them. It is called
	// only when the back end lacks them, possibly after the call that named
	// them has returned.
	Tree func(ctx context.Context) (tree filetree.Tree, release func(), err error)
}

// StreamedDir is where the dependencies appear in a session's container that did not start with them.
func (d *Dependencies) StreamedDir() string {
	return protocol.EnvironmentsDir + "/" + d.Digest.Hex()[:16]
}

// Environment is the software that a container has.
type Environment struct {
	// Image is used as it is: its ENV applies, and its USER, ENTRYPOINT, CMD,
	// VOLUME and HEALTHCHECK do not.
	Image string
	// Dependencies, if set, appear at DependenciesDir.
	Dependencies *Dependencies
}

// DependenciesDigest returns the digest of the dependencies, or zero if there are none.
func (e Environment) DependenciesDigest() filetree.Hash {
	if e.Dependencies == nil {
		return filetree.Hash{}
	}
	return e.Dependencies.Digest
}

// Size is what a container may use. Every field must be positive.
//
// A size is enforced exactly, and is never rounded. The pool stays warm because nearly all runs
// have one of a few sizes: a tenant's defaults, a grant's, or the full image's.
type Size struct {
	// Memory is in bytes, and includes the files that count towards Disk.
	Memory int64
	// Disk is in bytes, and should be well below Memory.
	Disk int64
	// Pids bounds the script's processes and threads.
	Pids int64
	CPUs float64
}

// Holds reports whether every limit is at least the other size's.
func (s Size) Holds(other Size) bool {
	return s.Memory >= other.Memory && s.Disk >= other.Disk && s.Pids >= other.Pids && s.CPUs >= other.CPUs
}

// Spec asks for a container of an environment and a size. Containers of equal
// specs are interchangeable.
type Spec struct {
	Environment
	Size
	// Runtime is one of Info.Runtimes, such as runsc; empty means the default.
	Runtime string
}

// withinCores lowers CPUs to what a host has. A higher limit would mean the
// same, and an engine or the kernel may refuse it.
func (s Spec) withinCores(cores int) Spec {
	if cores > 0 { // an engine need not say
		s.CPUs = min(s.CPUs, float64(cores))
	}
	return s
}

// poolKey is a Spec in a form that can be compared.
type poolKey struct {
	image, runtime string
	dependencies   filetree.Hash
	size           Size
}

func (s Spec) key() poolKey {
	return poolKey{image: s.Image, runtime: s.Runtime, dependencies: s.DependenciesDigest(), size: s.Size}
}

// Info describes a working back end.
type Info struct {
	// Version is the engine's version.
	Version string
	// Runtimes lists the values that Spec.Runtime may have.
	Runtimes []string
	// RuntimesUnknown means that the back end cannot list them, so that only Start refuses one.
	RuntimesUnknown bool
	// Architecture is that of the engine's host, as GOARCH spells it.
	Architecture string
	// CPUs is the number that the engine's host has.
	CPUs int
}

// Backend starts containers whose first process is skill-init. It need not be able to change, store
// or inspect images.
//
// Its methods are safe for concurrent use. Their errors have the reasons EngineUnavailable,
// ImageMissing or SandboxUnsupported where one fits.
type Backend interface {
	// Check reports whether the engine answers and can enforce every limit.
	Check(ctx context.Context) (Info, error)
	// Start returns a running container of the spec's environment and size, hardened as [Harden]
	// says. Beyond its image, it has the files that [Init.WriteFiles] writes, read-only. If Start
	// fails, no container is left.
	Start(ctx context.Context, spec Spec) (Container, error)
	// Revision returns an opaque value that changes when new containers of an image would get other
	// files. Warm containers, and dependencies that were built on the image, serve only while it
	// stays the same. A back end that cannot look into an image may return its name.
	Revision(ctx context.Context, image string) (string, error)
	// Sweep removes this daemon's containers that no open Container stands for, such as those left
	// by a crash. It leaves other daemons' containers alone.
	Sweep(ctx context.Context) error
	// Discard frees what the back end has cached for an environment, if anything. A later Start
	// makes it again.
	Discard(ctx context.Context, environment Environment) error
	// Close frees the back end. Remove its containers first.
	Close() error
}

// Container is one running container. Reads come from its init's stdout and
// writes go to its stdin.
type Container interface {
	io.Reader
	io.Writer
	// Close ends the stream at once and without the engine's help, which
	// unblocks Read and Write and makes the init exit. It may be called twice.
	Close() error
	// Revision returns the Backend.Revision of its image when it started.
	Revision() string
	// Wait says how the init ended, once the stream has ended by itself.
	Wait(ctx context.Context) (Exit, error)
	// Remove kills the container and returns when it is gone.
	Remove(ctx context.Context) error
}

// Exit is what the back end knows of how an init ended.
type Exit struct {
	// Code is -1 if the back end cannot tell.
	Code int
	// OutOfMemory means that the kernel killed some process at the memory limit.
	OutOfMemory bool
	// Stderr is the start of what the init wrote there, for the daemon's log.
	Stderr string
	// Advice is the cause and the remedy, if the back end knows them.
	Advice string
}
