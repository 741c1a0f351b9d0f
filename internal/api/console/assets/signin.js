// Carries a sign-in's secret across the visit to the issuer, in storage that only this origin and tab can reach.
const form = document.getElementById("flow");
const kept = [form.elements.secret, form.elements.next];
if (form.dataset.issuer) {
  for (const field of kept) sessionStorage.setItem(field.name, field.value);
  location.replace(form.dataset.issuer);
} else {
  for (const field of kept) {
    field.value = sessionStorage.getItem(field.name) ?? "";
    sessionStorage.removeItem(field.name);
  }
  form.submit();
}
