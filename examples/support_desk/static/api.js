// Calls the API that app.py mounts at /assistant. With a body it is a POST.
export async function api(path, body) {
  const response = await fetch(`/assistant${path}`, body && { method: "POST", body: JSON.stringify(body) });
  if (response.status === 401) location.assign("/sign-in");
  if (response.status === 204) return null;
  const data = await response.json();
  if (!response.ok) throw Object.assign(new Error(data.error.message), { status: response.status });
  return data;
}
