// Signs in with the token in a link, which so reaches no server's log.
const form = document.getElementById("signin");

async function signIn() {
  const { token, next } = form.elements;
  if (location.hash.length > 1) {
    token.value = location.hash.slice(1);
    history.replaceState(null, "", location.pathname + location.search);
    form.submit();
  } else if (location.search) {
    // A link from another site comes without the cookie, even for someone who is signed in.
    const response = await fetch(next.value, { redirect: "manual" }).catch(() => null);
    if (response?.ok) location.replace(next.value);
  }
}

signIn();
addEventListener("hashchange", signIn);
