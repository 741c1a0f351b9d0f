package grpcapi

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/health"

	"github.com/skilld/skilld/fault"
)

// servedMethods returns the full name of every method that a server has.
func servedMethods() (methods []string) {
	server := (&API{Parts: Parts{Health: health.NewServer()}}).NewServer(TrustNobody, nil)
	defer server.Stop()
	for service, info := range server.GetServiceInfo() {
		for _, method := range info.Methods {
			methods = append(methods, "/"+service+"/"+method.Name)
		}
	}
	return methods
}

func TestEveryMethodHasABound(t *testing.T) {
	for _, method := range servedMethods() {
		if ruleFor(method).access != anyone && boundOf(method) == (bound{}) {
			t.Errorf("%s has no bound: add it to boundOf", method)
		}
	}
	g := &gate{trust: TrustOperator}
	_, err := g.admit(t.Context(), &call{rule: rule{access: identified}, bound: boundOf("/skilld.v1.SkillService/Future")})
	if !errors.Is(err, fault.ScopeMissing) {
		t.Errorf("a method with no bound: %v", err)
	}
}

// passesContext reports whether a handler hands its call's context to something
// that can stop for it, and never makes a context that outlives the call.
func passesContext(handler *ast.FuncDecl) bool {
	passes, detaches := false, false
	ast.Inspect(handler.Body, func(node ast.Node) bool {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			return true
		}
		switch types.ExprString(call.Fun) {
		case "context.Background", "context.TODO", "context.WithoutCancel":
			detaches = true
		case "callOf":
			// This only finds the caller in it.
		default:
			for _, argument := range call.Args {
				text := types.ExprString(argument)
				passes = passes || text == "ctx" || text == "stream.Context()"
			}
		}
		return true
	})
	return passes && !detaches
}

func functionsIn(t *testing.T, name string, source any) (functions []*ast.FuncDecl) {
	file, err := parser.ParseFile(token.NewFileSet(), name, source, 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, declaration := range file.Decls {
		if function, ok := declaration.(*ast.FuncDecl); ok {
			functions = append(functions, function)
		}
	}
	return functions
}

func TestEveryMethodPassesItsContextOn(t *testing.T) {
	own, _ := filepath.Glob("*.go")
	tools, _ := filepath.Glob("../toolapi/*.go")
	handlers := map[string]*ast.FuncDecl{}
	for _, name := range append(own, tools...) {
		for _, function := range functionsIn(t, name, nil) {
			if function.Recv != nil && strings.HasSuffix(types.ExprString(function.Recv.List[0].Type), "Service") {
				handlers[function.Name.Name] = function
			}
		}
	}
	// These copy a bounded number of records that are already in memory.
	instant := []string{"GetCaller", "ListSkills", "ListVersions", "ListTenants", "ListGrants"}
	for _, method := range servedMethods() {
		if !strings.HasPrefix(method, "/skilld.") || slices.Contains(instant, filepath.Base(method)) {
			continue
		}
		if handler := handlers[filepath.Base(method)]; handler == nil || !passesContext(handler) {
			t.Errorf("%s may work on after its call has ended: pass its context to the work", method)
		}
	}
	for body, want := range map[string]bool{
		"s.Read(ctx)": true, "s.Read(callOf(ctx).Tenant)": false, "s.Read(context.WithoutCancel(ctx))": false,
	} {
		if passesContext(functionsIn(t, "", "package p; func f() {"+body+"}")[0]) != want {
			t.Errorf("%s was misread", body)
		}
	}
}
