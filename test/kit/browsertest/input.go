package browsertest

// findScript is a function that returns the first visible control with a name: its label or its text.
const findScript = `((selector, name) => {
	const plain = text => (text ?? "").replace(/\s+/g, " ").trim();
	const named = e => [e.ariaLabel, e.labels?.[0]?.firstChild?.textContent, e.innerText].map(plain).includes(name);
	const found = [...document.querySelectorAll(selector)].find(e => e.checkVisibility() && named(e));
	if (!found) throw new Error("no control is named " + name + " on: " + plain(document.body.innerText));
	found.scrollIntoView({block: "center"});
	return found;
})`

func find(selector, name string) string {
	return findScript + "(" + quoted(selector) + ", " + quoted(name) + ")"
}

// Toggle clicks a named control with the mouse, and stays on the page.
func (p *Page) Toggle(name string) {
	p.t.Helper()
	var box struct{ X, Y, Width, Height float64 }
	p.Eval(find("a, button, summary, input", name)+".getClientRects()[0].toJSON()", &box)
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		p.Call("Input.dispatchMouseEvent", object{
			"type": kind, "x": box.X + box.Width/2, "y": box.Y + box.Height/2, "button": "left", "clickCount": 1,
		}, nil)
	}
}

// Click clicks the link or button with this text or label, and waits for the page that it leads to.
func (p *Page) Click(name string) {
	p.t.Helper()
	p.Navigate(func() { p.Toggle(name) })
}

// Fill sets the field with this label. Of a list, it chooses the option with that value.
func (p *Page) Fill(label, value string) {
	p.t.Helper()
	p.Eval(`{
		const field = `+find("input, select, textarea", label)+`, value = `+quoted(value)+`;
		field.focus();
		field.value = value;
		if (field.value !== value) throw new Error("the field cannot be " + value);
	}`, nil)
}

// Press presses "Tab" or "Enter".
func (p *Page) Press(key string) {
	p.t.Helper()
	code := map[string]int{"Tab": '\t', "Enter": '\r'}[key]
	for _, kind := range []string{"keyDown", "keyUp"} {
		event := object{"type": kind, "key": key, "code": key, "windowsVirtualKeyCode": code}
		if key == "Enter" {
			event["text"] = "\r"
		}
		p.Call("Input.dispatchKeyEvent", event, nil)
	}
}

// DisableScripts stops the pages' own scripts from running. Eval still works, but for timers.
func (p *Page) DisableScripts() {
	p.t.Helper()
	p.Call("Emulation.setScriptExecutionDisabled", object{"value": true}, nil)
}
