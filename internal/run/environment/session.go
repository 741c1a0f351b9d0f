package environment

import (
	"context"
	_ "embed"
	"path"
	"slices"
	"strings"

	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/sandbox"
)

var (
	//go:embed jobs/packages.pth
	pythonLoader string
	//go:embed jobs/packages.cjs
	nodeLoader string

	// loaders let each process of a session have its own skill's packages, whatever runs beside it.
	loaders = func() *sandbox.Dependencies {
		tree := filetree.FromMap(map[string]string{"packages.pth": pythonLoader, "packages.cjs": nodeLoader})
		return &sandbox.Dependencies{
			Digest: tree.Manifest.Digest(),
			Tree:   func(context.Context) (filetree.Tree, func(), error) { return tree, func() {}, nil },
		}
	}()
)

// InSession adapts r to a session's container, which may have been started with another skill's
// packages. It points r's paths at where its own will be, and returns the layers to send over the stream.
func (r *Resolved) InSession(started sandbox.Environment) (streamed []*sandbox.Dependencies) {
	own, dir := r.Environment.Dependencies, sandbox.DependenciesDir
	if own == nil {
		return nil
	}
	streamed, r.Env = []*sandbox.Dependencies{loaders}, slices.Clip(r.Env)
	if own.Digest != started.DependenciesDigest() {
		streamed, dir = append(streamed, own), own.StreamedDir()
		if len(r.job.wanted.NPM) > 0 || started.Dependencies != nil {
			r.Env = append(r.Env, "SKILLD_MODULES="+dir+"/node_modules",
				"NODE_OPTIONS=--require="+loaders.StreamedDir()+"/packages.cjs")
		}
	}
	move := func(paths []string) (moved []string) {
		for _, name := range paths {
			moved = append(moved, dir+strings.TrimPrefix(name, sandbox.DependenciesDir))
		}
		return moved
	}
	r.PathPrefix, r.PythonPath = move(r.PathPrefix), move(r.PythonPath)
	if len(r.Links) > 0 {
		pth := r.Links[0].Path
		r.Links = []sandbox.Link{{Path: pth, Target: loaders.StreamedDir() + "/packages.pth"}}
		r.Env = append(r.Env, "SKILLD_SITE="+dir+strings.TrimPrefix(path.Dir(pth), UserBase))
	}
	return streamed
}
